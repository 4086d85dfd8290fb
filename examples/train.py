"""A small training run whose batches vary in length, to try `allocconf record` on."""

import torch
from torch import nn

WIDTH, HIDDEN, LAYERS = 32, 4096, 6
TOKENS_PER_STEP = [1500, 3500, 2000, 6000]


def main() -> None:
    device = "mps" if torch.backends.mps.is_available() else "cpu"
    blocks = (
        nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, WIDTH))
        for _ in range(LAYERS)
    )
    model = nn.Sequential(*blocks).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in TOKENS_PER_STEP:
        batch = torch.randn(tokens, WIDTH, device=device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
    print(f"trained for {len(TOKENS_PER_STEP)} steps")


if __name__ == "__main__":
    main()
