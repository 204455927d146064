module nearside/examples/service

go 1.19

require nearside v0.0.0

replace nearside => ../../bindings/go
