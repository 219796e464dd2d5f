"""The backend of `torch.compile`. PyTorch finds it by the package's entry point."""
