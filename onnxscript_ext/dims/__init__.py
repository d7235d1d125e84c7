"""The algebra of sizes: formulas over symbols, and proofs about them. Knows nothing of ONNX."""
