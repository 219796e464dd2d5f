"""Times Fusee as an ExecuTorch delegate."""
