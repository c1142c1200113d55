"""The Ray half. Models, losses and the training loop are plain PyTorch; only `ray/` uses Ray."""
