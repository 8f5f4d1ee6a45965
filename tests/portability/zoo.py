"""Small models of every common kind, with random weights and dynamic sizes."""

import torch
import transformers
from torch import nn
from torch.nn import functional as F

from benchmarks.models import TARGET, TEXT, Call, Case, cached_case, image_case, text_case, tokens

PICTURE = {0: "batch", 2: "height", 3: "width"}
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}


class Net(nn.Module):
    """A function of the inputs and then of some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def on_pictures(function, *layers):
    return Case(
        Net(function, *layers), lambda b, n: (torch.randn(b, 3, 4 * n + 12, 76 - 4 * n),), ((PICTURE,),)
    )


def on_sequences(function, *layers):
    return Case(Net(function, *layers), lambda b, n: (torch.randn(b, n, 16),), ((TEXT,),))


def on_sound(model):
    return Case(model, lambda b, n: (torch.randn(b, 300 * n + 1000),), ((TEXT,),))


def trained(layer):
    """Parameters that are not their neutral defaults, which an exporter could drop."""
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return layer


def block(inputs, outputs, norm, activation=nn.ReLU, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), trained(norm(outputs)), activation())


def group_norm(channels):
    return nn.GroupNorm(4, channels)


def classifier(norm, activation=nn.ReLU):
    layers = nn.Sequential(
        block(3, 16, norm, activation),
        nn.MaxPool2d(2),
        block(16, 32, norm, activation, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
    return on_pictures(lambda x, layers: layers(x), layers)


def u_net(norm):
    def forward(x, down, middle, up, head):
        skip = down(x)
        low = F.interpolate(middle(F.avg_pool2d(skip, 2)), scale_factor=2)
        return head(up(torch.cat([skip, low], 1)))

    blocks = (block(inputs, 16, norm, nn.SiLU) for inputs in (3, 16, 32))
    return on_pictures(forward, *blocks, nn.Conv2d(16, 3, 1))


def style_transfer():
    def padded(inputs, outputs, stride=1):
        norm = trained(nn.InstanceNorm2d(outputs, affine=True))
        return nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3, stride), norm, nn.ReLU())

    def forward(x, down, residual, up):
        x = down(x)
        return up(x + residual(x)).tanh()

    return on_pictures(forward, padded(3, 16, 2), padded(16, 16), nn.ConvTranspose2d(16, 3, 4, 2, 1))


def feature_pyramid():
    def forward(x, first, second, lateral, smooth):
        fine = first(x)
        coarse = F.interpolate(second(fine), size=fine.shape[2:], mode="bilinear")
        scores = smooth(lateral(fine) + coarse)
        return scores.softmax(1), scores.argmax(1)

    blocks = block(3, 16, nn.BatchNorm2d, stride=2), block(16, 16, nn.BatchNorm2d, stride=2)
    return on_pictures(forward, *blocks, nn.Conv2d(16, 16, 1), nn.Conv2d(16, 5, 3, padding=1))


def spectrogram():
    def forward(x, layers):
        spectrum = torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True)
        return layers(torch.log(spectrum.abs() ** 2 + 1e-3))

    stage = lambda inputs: (nn.Conv1d(inputs, 32, 3, padding=1), nn.InstanceNorm1d(32), nn.ReLU())
    return on_sound(Net(forward, nn.Sequential(*stage(201), *stage(32), nn.Conv1d(32, 8, 1))))


def wav2vec2():
    convolutions = {"conv_dim": [16] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 3]}
    config = transformers.Wav2Vec2Config(num_conv_pos_embeddings=16, **convolutions, **SMALL)
    return on_sound(Call(transformers.Wav2Vec2ForCTC(config), ["input_values"]))


def whisper():
    sizes = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in HALF.items()}
    config = transformers.WhisperConfig(d_model=32, max_source_positions=50, **sizes)
    call = Call(transformers.WhisperModel(config), ["input_features", "decoder_input_ids"], use_cache=False)
    return Case(call, lambda b, n: (torch.randn(b, 80, 100), tokens(b, n)[0]), (({0: "batch"}, TARGET),))


HALF = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}


def t5():
    config = transformers.T5Config(vocab_size=500, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4)
    names = ["input_ids", "attention_mask", "decoder_input_ids"]
    call = Call(transformers.T5ForConditionalGeneration(config), names, use_cache=False)
    return Case(call, lambda b, n: (*tokens(b, n), tokens(b, n + 3)[0]), ((TEXT, TEXT, TARGET),))


def bert():
    return transformers.BertModel(transformers.BertConfig(vocab_size=500, **SMALL))


def sentence_embedding():
    def forward(ids, mask, encoder):
        weights = mask[..., None].float()
        total = (encoder(input_ids=ids, attention_mask=mask)[0] * weights).sum(1)
        return F.normalize(total / weights.sum(1).clamp(min=1e-9))

    return Case(Net(forward, bert()), tokens, ((TEXT, TEXT),))


def decoder(kind):
    config = kind.config_class(vocab_size=500, num_key_value_heads=2, head_dim=8, **SMALL)
    return cached_case(kind(config))


def recurrent(layer, width):
    return on_sequences(lambda x, layer, head: head(layer(x)[0]), layer, nn.Linear(width, 4))


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True)
    stack = nn.TransformerEncoder(layer, 2, nn.RMSNorm(16), enable_nested_tensor=False)
    return on_sequences(lambda x, stack: torch.cat([(y := stack(x)).mean(1), y.amax(1), y.std(1)], 1), stack)


def graph_network():
    def forward(x, edges, *layers):
        for layer in layers:
            messages = layer(torch.cat([x[edges[0]], x[edges[1]]], 1)).relu()
            x = F.layer_norm(x + torch.zeros_like(x).index_add(0, edges[1], messages), [16])
        return x

    inputs = lambda b, n: (torch.randn(b + n, 16), torch.randint(b + n, (2, 5 * n)))
    return Case(Net(forward, nn.Linear(32, 16), nn.Linear(32, 16)), inputs, (({0: "nodes"}, {1: "edges"}),))


def pictures(kind, resizable=True, **settings):
    return image_case(kind(kind.config_class(**settings)), resizable)


MODELS = {
    "CNN, batch norm": lambda: classifier(nn.BatchNorm2d),
    "CNN, group norm": lambda: classifier(group_norm, nn.GELU),
    "CNN, instance norm": style_transfer,
    "ResNet": lambda: pictures(
        transformers.ResNetForImageClassification, embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2]
    ),
    "RegNet": lambda: pictures(
        transformers.RegNetModel, embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], groups_width=8
    ),
    "ConvNeXt V2": lambda: pictures(
        transformers.ConvNextV2Model,
        num_stages=2,
        hidden_sizes=[16, 32],
        depths=[1, 1],
        initializer_range=0.2,
    ),
    "ViT": lambda: pictures(transformers.ViTModel, resizable=False, **SMALL),
    "U-Net, group norm": lambda: u_net(group_norm),
    "U-Net, batch norm": lambda: u_net(nn.BatchNorm2d),
    "feature pyramid": feature_pyramid,
    "BERT": lambda: text_case(bert()),
    "sentence embedding": sentence_embedding,
    "encoder, pooled": encoder,
    "T5": t5,
    "GPT-2": lambda: text_case(
        transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, vocab_size=500)),
        use_cache=False,
    ),
    "Llama, cached": lambda: decoder(transformers.LlamaForCausalLM),
    "Qwen3, cached": lambda: decoder(transformers.Qwen3ForCausalLM),
    "STFT, instance norm": spectrogram,
    "wav2vec2": wav2vec2,
    "Whisper": whisper,
    "LSTM": lambda: recurrent(nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True), 16),
    "GRU": lambda: recurrent(nn.GRU(16, 8, batch_first=True), 8),
    "RNN": lambda: recurrent(nn.RNN(16, 384, batch_first=True), 384),
    "graph network": graph_network,
}


def build(name):
    torch.manual_seed(0)
    case = MODELS[name]()
    case.model.eval()
    return case
