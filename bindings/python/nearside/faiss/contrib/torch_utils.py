"""Programs import this to make Faiss take PyTorch tensors, which nearside.faiss always does."""
