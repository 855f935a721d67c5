"""Explain the kernel selection for a Sobel filter, apply it to a photograph, and write the edge image."""

import sys

import numpy as np
from PIL import Image
from skimage import data

import clselect as cs

photo = data.chelsea()  # uint8, of shape (300, 451, 3)
sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])

print(cs.explain(cs.Correlate(input=photo.shape, weights=sobel.shape, axes=(0, 1), dtype="uint8", out_dtype="float32")))

horizontal = cs.correlate(photo, sobel, axes=(0, 1), out_dtype="float32")
vertical = cs.correlate(photo, sobel.T, axes=(0, 1), out_dtype="float32")
edges = np.hypot(horizontal, vertical).mean(axis=2)

output_path = sys.argv[1] if len(sys.argv) > 1 else "edges.png"
Image.fromarray(edges.clip(0, 255).astype(np.uint8)).save(output_path)
print(f"\nwrote {output_path}, {edges.shape[1]} x {edges.shape[0]}")
