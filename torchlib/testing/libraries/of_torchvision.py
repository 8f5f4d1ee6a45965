"""The detectors of torchvision, and its other models whose Python depends on the size of a picture."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from torchlib.testing.libraries.judging import Case

_PICTURES = ((96, 128), (150, 101), (64, 64))
_SMALL = {"num_classes": 3, "min_size": 96, "max_size": 160}
_REGIONS = _SMALL | {"rpn_pre_nms_top_n_test": 20, "rpn_post_nms_top_n_test": 10, "box_detections_per_img": 4}


def _pyramid(**options: Any) -> torch.nn.Module:
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None, **options)


def _one_stage(kind: Any, **options: Any) -> torch.nn.Module:
    extra = torchvision.ops.feature_pyramid_network.LastLevelP6P7(256, 256)
    backbone = _pyramid(returned_layers=[2, 3, 4], extra_blocks=extra)
    return kind(backbone, **_SMALL, topk_candidates=20, detections_per_img=5, **options)


def _ssdlite(**options: Any) -> torch.nn.Module:
    model = detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=3, detections_per_img=5, **options
    )
    for _ in range(3):  # or its activations vanish, and all scores are equal
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.momentum = 1.0
        model.head(list(model.backbone(torch.rand(2, 3, 320, 320) * 2 - 1).values()))
    return model


_DETECTORS: dict[str, Callable[[float], torch.nn.Module]] = {
    "faster_rcnn": lambda least: detection.FasterRCNN(_pyramid(), **_REGIONS, box_score_thresh=least),
    "mask_rcnn": lambda least: detection.MaskRCNN(_pyramid(), **_REGIONS, box_score_thresh=least),
    "keypoint_rcnn": lambda least: detection.KeypointRCNN(
        _pyramid(), **_REGIONS, num_keypoints=2, box_score_thresh=least
    ),
    "retinanet": lambda least: _one_stage(detection.RetinaNet, score_thresh=least),
    "fcos": lambda least: _one_stage(detection.FCOS, score_thresh=least),
    "ssdlite": lambda least: _ssdlite(score_thresh=least),
}
"""From the least score of a detection."""


def _detector(name: str, least: float) -> Case:
    calls = [{"images": [torch.rand(3, *picture)]} for picture in _PICTURES]
    return Case(_DETECTORS[name](least), calls, {"images": {1: "height", 2: "width"}})


def _raft() -> Case:
    pair = lambda *shape: {"image1": torch.rand(shape), "image2": torch.rand(shape), "num_flow_updates": 2}
    axes = {name: {0: "batch", 2: "height", 3: "width"} for name in ("image1", "image2")}
    return Case(
        torchvision.models.optical_flow.raft_small(), [pair(1, 3, 128, 136), pair(2, 3, 152, 128)], axes
    )


def _swin(build: Callable[..., torch.nn.Module]) -> Case:
    calls = [{"x": torch.randn(shape)} for shape in ((2, 3, 224, 224), (1, 3, 97, 310), (3, 3, 32, 32))]
    return Case(build(), calls, {"x": {0: "batch", 2: "height", 3: "width"}})


def cases() -> dict[str, Callable[[], Case]]:
    return {
        **{name: functools.partial(_detector, name, 0.001) for name in _DETECTORS},
        **{f"{name}_without_detections": functools.partial(_detector, name, 1.0) for name in _DETECTORS},
        "raft": _raft,
        "swin": functools.partial(_swin, torchvision.models.swin_t),
        "swin_v2": functools.partial(_swin, torchvision.models.swin_v2_t),
    }
