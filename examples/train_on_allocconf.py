"""Trains a small vision transformer on the CPU. With `--stock`, PyTorch keeps its own allocator.

The digest of the weights is the same either way.
"""

from __future__ import annotations

import hashlib
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import allocconf


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 96, classes: int = 10) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Conv2d(32, width, 4, 4),
        )
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(width, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patches = self.stem(images).flatten(2).transpose(1, 2)
        return self.head(self.encoder(patches).mean(1))


def train() -> str:
    torch.manual_seed(0)
    model = VisionTransformer()
    optimizer = torch.optim.AdamW(model.parameters())
    data = TensorDataset(torch.randn(72, 3, 32, 32), torch.randint(10, (72,)))
    for images, labels in DataLoader(data, batch_size=16, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(weights).hexdigest()


if __name__ == "__main__":
    is_stock = "--stock" in sys.argv
    if not is_stock:
        allocconf.torch.install()
    print("weights:", train())
    if not is_stock:
        stats = allocconf.torch.memory_stats()
        print(f"{stats['allocations']} allocations, at most {stats['peak_requested_bytes']} bytes")
