"""Modules of the kinds that researchers bring. Each takes rows of shape (4,) and gives three logits."""

import torch
from torch import nn


def sequential(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(4, 5), activation(), nn.Linear(5, 3))


def batch_norm():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))


def dropout():
    return nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Dropout(0.5), nn.Linear(5, 3))


def frozen():
    module = batch_norm()
    module[:2].requires_grad_(False)
    module[1].running_mean += 1
    return module


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.spare, self.used = nn.Linear(2, 2), sequential()

    def forward(self, x):
        return self.used(x)


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    module[2].weight = module[0].weight
    return module


def layer_listed_twice():
    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Tanh(), nn.Linear(4, 3))


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM, width=3, **options):
        super().__init__()
        self.recurrent = kind(2, 3, **{"batch_first": True} | options)
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        return self.head(self.recurrent(x.view(-1, 2, 2))[0][:, -1])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(
            2, 1, 3, activation="gelu", layer_norm_eps=1, batch_first=True
        )
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.layer(x.view(-1, 2, 2)).flatten(1))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(3, 2, padding_idx=0), nn.Linear(2, 3)

    def forward(self, tokens):
        return self.head(self.embedding(tokens).tanh().mean(1))


def convolution():
    layers = nn.Conv2d(1, 2, 2, padding=1), nn.BatchNorm2d(2), nn.Tanh(), nn.Dropout2d(0.5), nn.MaxPool2d(2)
    return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), *layers, nn.Flatten(), nn.Linear(2, 3))


MODULES = {
    "sequential": sequential,
    "batch norm": batch_norm,
    "dropout": dropout,
    "frozen": frozen,
    "unused": Unused,
    "tied": tied,
    "twice": layer_listed_twice,
    "lstm": Recurrent,
    "gru": lambda: Recurrent(nn.GRU),
    "attention": Attention,
    "tokens": Tokens,
    "convolution": convolution,
}


def inputs_for(name, *leading):
    if name == "tokens":
        return torch.randint(1, 3, (*leading, 4)).double()
    return torch.randn(*leading, 4, dtype=torch.float64)
