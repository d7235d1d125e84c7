"""From a graph to computing on tensors, and back: what every transform is made of."""
