"""A BiLSTM tagger, exported once and run on batches of sentences of any lengths."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

import torchlib

WORDS, TAGS = 1000, 9


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, 32, padding_idx=0)
        self.lstm = nn.LSTM(32, 48, num_layers=2, bidirectional=True)
        self.classify = nn.Linear(2 * 48, TAGS)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        # Packing starts the backward direction at each sentence's own end, not in its padding.
        lengths = (words != 0).sum(1)
        packed = pack_padded_sequence(self.embed(words), lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=words.size(1))
        return self.classify(states).log_softmax(-1)


def sentences(*lengths: int) -> torch.Tensor:
    return pad_sequence([torch.randint(1, WORDS, (length,)) for length in lengths], batch_first=True)


def main() -> None:
    tagger = Tagger().eval()
    program = torchlib.export(tagger, (sentences(7, 4),), dynamic_shapes=({0: "batch", 1: "length"},))
    print(f"{sum(node.op_type == 'LSTM' for node in program.model.graph)} LSTM nodes")
    for lengths in [(1,), (12, 30, 5), (200, 199)]:
        words = sentences(*lengths)
        torch.testing.assert_close(program(words)[0], tagger(words))
        print(f"lengths {lengths}: ONNX Runtime matches PyTorch")


if __name__ == "__main__":
    main()
