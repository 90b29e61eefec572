"""Reading tables and arrays from files, a block of rows at a time."""
