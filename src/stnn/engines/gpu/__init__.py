"""The search on an NVIDIA GPU. Only `engine` and `interop` can be imported without PyTorch and Triton."""
