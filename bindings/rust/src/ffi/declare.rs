//! Macros that declare a part of the C interface, and in tests also describe it for `against_headers`.

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, i128)] = &[$((stringify!($name), $name as i128)),*];
    };
}

macro_rules! opaque {
    ($($name:ident)*) => {
        $(#[repr(C)] pub struct $name([u8; 0]);)*
    };
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: Every field is made of numbers, raw pointers or optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        fn layouts() -> Vec<against_headers::Layout> {
            vec![$({
                let value = $name::default();
                let start = std::ptr::addr_of!(value) as usize;
                against_headers::Layout {
                    name: stringify!($name),
                    size: std::mem::size_of::<$name>(),
                    alignment: std::mem::align_of::<$name>(),
                    fields: vec![$(
                        (stringify!($field), stringify!($type), std::ptr::addr_of!(value.$field) as usize - start)
                    ),*],
                }
            }),*]
        }
    };
}

macro_rules! callbacks {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(pub type $name = Option<unsafe extern "C" fn($($argument: $type),*) -> $result>;)*

        #[cfg(test)]
        const CALLBACKS: &[against_headers::Signature] =
            &[$((stringify!($name), &[$(stringify!($type)),*], stringify!($result))),*];
    };
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        extern "C" { $(pub fn $name($($argument: $type),*) $(-> $result)?;)* }

        #[cfg(test)]
        const FUNCTIONS: &[against_headers::Signature] =
            &[$((stringify!($name), &[$(stringify!($type)),*], stringify!($($result)?))),*];
    };
}
