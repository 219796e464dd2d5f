"""Collects nested observations, stacks and normalises them, and runs a compiled policy."""

from typing import Any

import torch

import fusee
import fusee.tree.torch as ttorch


def observe(step: int) -> Any:
    """What one step of an environment might give."""
    return ttorch.Tensor(
        {
            "camera": torch.randint(0, 256, (3, 8, 8), dtype=torch.uint8),
            "arm": {"angles": torch.randn(6) + 0.1 * step, "speeds": 3 * torch.randn(6)},
            "goal": torch.rand(3),
        }
    )


class Policy(torch.nn.Module):
    def __init__(self, mean: Any, spread: Any) -> None:
        super().__init__()
        self.mean, self.spread = mean, spread
        self.body = torch.nn.Sequential(torch.nn.Linear(mean.numel(), 64), torch.nn.Tanh())
        self.torque, self.value = torch.nn.Linear(64, 6), torch.nn.Linear(64, 1)

    def forward(self, obs: Any) -> Any:
        x = ((obs.float() - self.mean) / self.spread).clamp(-5, 5).flatten(1)
        hidden = self.body(torch.cat([x.camera, x.arm.angles, x.arm.speeds, x.goal], dim=1))
        action = {"torque": self.torque(hidden).tanh()}
        return ttorch.Tensor({"action": action, "value": self.value(hidden).squeeze(1)})


def main() -> None:
    torch.manual_seed(0)
    batch = ttorch.stack([observe(step) for step in range(64)])
    print(batch.shape)

    policy = Policy(batch.float().mean(0), batch.float().std(0) + 1e-6).eval()
    compiled = fusee.compile(policy, (batch,), dynamic=True)
    for size in (64, 5):
        out = compiled(batch[:size])
        with torch.no_grad():
            difference = (out - policy(batch[:size])).abs().max()
        print(f"{size} observations: torque {tuple(out.action.torque.shape)}, ", end="")
        print(f"largest difference from eager {difference:.1e}")


if __name__ == "__main__":
    main()
