module nearside

go 1.19
