"""An untrained GRU of 192 units that scores the beams, played step by step or in batches."""

from typing import Any

import torch

UNITS = 192


class Gru:
    def __init__(self, problem: Any) -> None:
        self.beams = torch.nn.Embedding(problem.arms, 15)
        self.cell, self.head = torch.nn.GRUCell(16, UNITS), torch.nn.Linear(UNITS, problem.arms)

    def reset(self, random: Any, count: int = 1) -> None:
        self.state = torch.zeros(count, UNITS)

    def choose(self, turn: Any) -> Any:
        return self.recommend()

    @torch.inference_mode()
    def update(self, turn: Any, arm: Any, reading_dbm: Any) -> None:
        level = (torch.as_tensor(reading_dbm, dtype=torch.float32).view(-1, 1) + 70) / 10
        beam = self.beams(torch.as_tensor(arm).view(-1))
        self.state = self.cell(torch.cat([beam, level], 1), self.state)

    @torch.inference_mode()
    def recommend(self) -> Any:
        return self.head(self.state).numpy().argmax(1)[0]


class BatchedGru(Gru):
    batched = True

    @torch.inference_mode()
    def recommend(self) -> Any:
        return self.head(self.state).numpy().argmax(1)
