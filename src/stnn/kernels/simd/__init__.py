"""Vector types and register tiles. The only package that writes LLVM IR."""
