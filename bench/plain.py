"""The baselines: each op, and a whole model, as a user would write it from PyTorch's own layers.

Unlike the ops' references, these follow autocast, copy no weights and check no arguments.
"""

import copy
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

import fastmsf
from fastmsf.diagnostics.op_cases import Call
from fastmsf.nn.attention_decoder import AttentionDecoder
from fastmsf.nn.bilstm import BiLSTM


def _holding(module, **weights):
    module.load_state_dict(weights)
    return module.to(next(iter(weights.values())).device)


def _linear(weight, bias=None):
    weights = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
    return _holding(nn.Linear(weight.shape[1], weight.shape[0], bias is not None), **weights)


class CBAM(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.mlp = nn.Sequential(_linear(ours.reduce_weight), nn.ReLU(), _linear(ours.expand_weight))
        self.conv = _holding(nn.Conv2d(2, 1, 7, padding=3, bias=False), weight=ours.spatial_weight)

    def forward(self, x):
        x = x * (1 + (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid())[:, :, None, None]
        return x * (1 + self.conv(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid())


class LSTM(nn.Module):
    def __init__(self, ours):
        super().__init__()
        sizes = ours.weight_ih_l0.shape[1], ours.weight_hh_l0.shape[1]
        self.lstm = _holding(nn.LSTM(*sizes, batch_first=True, bidirectional=True), **ours.state_dict())

    @torch.compiler.disable  # as the compiler itself leaves it to cuDNN
    def forward(self, x):
        return self.lstm(x)[0]


class Direction(nn.Module):
    """An attention decoder for one reading direction."""

    def __init__(self, ours, index):
        super().__init__()
        own = {name: weight[index] for name, weight in ours.state_dict().items()}
        classes, width = own["embedding"].shape
        self.embedding = _holding(nn.Embedding(classes, width), weight=own["embedding"])
        self.key, self.query = _linear(own["key_weight"], own["key_bias"]), _linear(own["query_weight"])
        self.score = _linear(own["score_weight"][None])
        self.classifier = _linear(own["classifier_weight"], own["classifier_bias"])
        self.cell = _holding(
            nn.GRUCell(2 * width, width),
            weight_ih=torch.cat([own["context_weight"], own["symbol_weight"]], 1),
            weight_hh=own["hidden_weight"],
            bias_ih=own["input_bias"],
            bias_hh=own["hidden_bias"],
        )

    def step(self, columns, keys, embedded, state):
        attention = self.score((keys + self.query(state)[:, None]).tanh()).softmax(1)
        return self.cell(torch.cat([(attention.mT @ columns)[:, 0], embedded], 1), state)

    def forward(self, columns, previous):
        keys, states = self.key(columns), [torch.zeros_like(columns[:, 0])]
        for embedded in self.embedding(previous).unbind(1):
            states.append(self.step(columns, keys, embedded, states[-1]))
        return self.classifier(torch.stack(states[1:], 1))

    def greedy_log_probs(self, columns, steps):
        keys, state, chosen = self.key(columns), torch.zeros_like(columns[:, 0]), []
        ids = columns.new_zeros(len(columns), dtype=torch.long)
        for step in range(steps):
            state = self.step(columns, keys, self.embedding(ids), state)
            log_probs = self.classifier(state).float().log_softmax(1)
            best, ids = log_probs.max(1)
            chosen.append(best if step < steps - 1 else log_probs[:, 0])
        return torch.stack(chosen, 1)


class Decoder(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.directions, self.columns_of = ours.directions, ours._columns
        self.each = nn.ModuleList(Direction(ours, index) for index in range(ours.directions))

    @property
    def symbol_table(self):
        return self.each[0].embedding.weight

    def forward(self, cells, previous):
        columns = self.columns_of(cells)
        return torch.stack([one(columns, ids) for one, ids in zip(self.each, previous, strict=True)])

    def greedy_log_probs(self, cells, steps):
        return torch.stack([one.greedy_log_probs(self.columns_of(cells), steps) for one in self.each])


_base_grids = {}


def offset_sample(image, offsets, size=None):
    height, width = size or image.shape[2:]
    if (key := (height, width, image.device)) not in _base_grids:
        sides = [torch.linspace(-1, 1, side, device=image.device) for side in (width, height)]
        _base_grids[key] = torch.stack(torch.meshgrid(sides, indexing="xy"), 2)
    shift = F.interpolate(offsets.float(), (height, width), mode="bilinear", align_corners=True)
    grid = shift.permute(0, 2, 3, 1) + _base_grids[key]
    return F.grid_sample(image, grid, padding_mode="border", align_corners=True)


def ctc_loss_of(lengths):
    """PyTorch reads the lengths on the host, so the baseline is given them there."""
    lengths = lengths.tolist()

    @torch.compiler.disable
    def ctc_loss(logits, targets, _):
        log_probs, columns = logits.float().log_softmax(2).transpose(0, 1), [logits.shape[1]] * len(lengths)
        return F.ctc_loss(log_probs, targets, columns, lengths, reduction="none", zero_infinity=True)

    return ctc_loss


def self_relation(query_score, key_score, values):
    return F.leaky_relu(query_score[..., None] + key_score[..., None, :], 0.2).softmax(3) @ values


LAYERS = {fastmsf.CBAM: CBAM, BiLSTM: LSTM, AttentionDecoder: Decoder}


def plain_call(op, call):
    """The same call on the baseline, whose first leaf is also the same. Run it on the reference back end."""
    if op == "norm_act":  # there `ConvNorm` is `nn.BatchNorm2d`, an addition and a ReLU
        return call
    if op == "attention_gru_greedy":
        return Call(Decoder(call.args[0]).greedy_log_probs, call.args[1:], [])
    if type(call.function) in LAYERS:
        layer = LAYERS[type(call.function)](call.function)
        return Call(layer, call.args, [call.leaves[0], *layer.parameters()])
    return call._replace(function=ctc_loss_of(call.args[2]) if op == "ctc_loss" else globals()[op])


def plain_model(model, targets):
    """A copy of `model` on the baselines, and a context to call it in, with these `targets`.

    MSRN keeps the sorted reference of `self_relation`, as the dense formula does not fit at its batch size.
    """
    plain = copy.deepcopy(model)
    for name, part in list(plain.named_modules()):
        if type(part) in LAYERS:
            plain.set_submodule(name, LAYERS[type(part)](part))
    ctc_loss = ctc_loss_of((targets != 0).sum(1))
    return plain, mock.patch.multiple(fastmsf.ops, offset_sample=offset_sample, ctc_loss=ctc_loss)
