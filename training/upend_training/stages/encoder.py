"""Stage 2 of the paper: a variational ResNet-18 that learns object features (section IV-B, Appendix II)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models import resnet18

from upend.skills.bundle import OnnxModel
from upend.skills.features import ENCODER_SIZE_UNIT_M
from upend.skills.manifest import ENCODER_NAME
from upend.task.objects import SHAPES, sample_primitive
from upend_training.export import register_network, write_onnx_model
from upend_training.quantization import quantize_trunk
from upend_training.run import Run, StageConfig, use_mixed_precision
from upend_training.stages.encoder_data import EncoderDataset, render_dataset, sample_training_solid

FEATURE_SIZE = 8
_TRUNK_OUTPUT_SIZE = 512
_HEIGHT_UNIT_M = 0.03
_TYPICAL_SIZE_CM = (12.0, 6.0, 3.0)
_DECODER_GAIN = 5
"""Lets a unit Gaussian span the range of sizes."""
_WARM_UP_SLOPE = 20
"""The learning rate rises for about 1/20 of a run, then decays linearly to 0."""
_FREEZE_BATCH_NORM_PROGRESS = 2 / 3
"""A batch's statistics shift every size in it, so training ends with the running statistics."""
_MAX_GRADIENT_NORM = 5.0
_VALIDATION_BATCH_SIZE = 100
_CALIBRATION_IMAGE_COUNT = 512
_INT8_TOLERANCE = 0.3
"""Processors round int8 products differently. This is 3 mm in a size, and negligible in a class logit."""


@dataclass(frozen=True, kw_only=True)
class EncoderConfig(StageConfig):
    """The network that maps a height map to features."""

    steps: int = 90_000
    """The training budget, in images."""
    objects: int = 1_200
    """Generated objects to train on."""
    views: int = 10
    """Images of each object: the paper's augmentations, each with its own camera, pose and noise."""
    validation_objects: int = 400
    """Other generated objects, on which the best checkpoint is chosen."""
    batch: int = 64
    """Images in each update."""
    learning_rate: float = 1.5e-3
    """AdamW's rate, which is scaled by a short warm-up and a linear decay to 0."""
    beta: float = 0.01
    """The weight of the KL term, against sizes in centimetres."""


class Encoder(nn.Module):
    """Maps (n, 1, rows, columns) height maps to sizes, class logits, and the feature's mean and std."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = resnet18(zero_init_residual=True)
        self.trunk.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
        self.trunk.fc = nn.Identity()
        self.mean = nn.Linear(_TRUNK_OUTPUT_SIZE, FEATURE_SIZE)
        self.std = nn.Linear(_TRUNK_OUTPUT_SIZE, FEATURE_SIZE)
        self.predict = nn.Linear(FEATURE_SIZE, 3 + len(SHAPES))
        nn.init.constant_(self.std.bias, -3)

    def forward(self, height_maps: Tensor) -> Tensor:
        mean, std = self._compute_posterior(self.trunk(height_maps / _HEIGHT_UNIT_M))
        return torch.cat([*self._decode_feature(mean), mean, std], 1)

    def compute_loss(self, batch: EncoderDataset, kl_weight: float) -> Tensor:
        with use_mixed_precision(batch.height_maps.device.type):
            hidden = self.trunk(batch.height_maps / _HEIGHT_UNIT_M)
        mean, std = self._compute_posterior(hidden.float())
        sizes, logits = self._decode_feature(mean + std * torch.randn_like(std))
        divergence = ((mean.square() + std.square() - 1) / 2 - std.log()).sum(1).mean()
        size_loss = (sizes - batch.sizes).square().sum(1).mean()
        return size_loss + nn.functional.cross_entropy(logits, batch.shape_indices) + kl_weight * divergence

    def _compute_posterior(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(hidden), nn.functional.softplus(self.std(hidden)) + 1e-4

    def _decode_feature(self, feature: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (n, 3) sizes in centimetres, and the class logits."""
        size_offsets, logits = (_DECODER_GAIN * self.predict(feature)).split([3, len(SHAPES)], 1)
        return size_offsets + size_offsets.new_tensor(_TYPICAL_SIZE_CM), logits


def _sample_batch(dataset: EncoderDataset, batch_size: int, device: str) -> EncoderDataset:
    """Sample images with replacement, and mirror half of them."""
    indices = torch.randint(len(dataset.height_maps), (batch_size,))
    height_maps, sizes, shape_indices = (column[indices] for column in dataset)
    height_maps = torch.where(torch.rand(batch_size, 1, 1, 1) < 0.5, height_maps, height_maps.flip(2))
    return EncoderDataset(height_maps.to(device), sizes.to(device), shape_indices.to(device))


def _compute_metrics(outputs: Tensor, dataset: EncoderDataset) -> dict[str, float]:
    """Return the class accuracy, the median size error, and a score in which 1 mm costs 1% of accuracy."""
    accuracy = (outputs[:, 3 : 3 + len(SHAPES)].argmax(1) == dataset.shape_indices).float().mean().item()
    error_mm = (outputs[:, :3] - dataset.sizes).abs().median().item() * ENCODER_SIZE_UNIT_M * 1000
    return {"score": accuracy - error_mm / 100, "class_accuracy": accuracy, "size_error_mm": error_mm}


def _fit_encoder(
    run: Run, config: EncoderConfig, training_set: EncoderDataset, validation_set: EncoderDataset
) -> Encoder:
    """Return the encoder at its best checkpoint, on the CPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    encoder = Encoder().to(device)
    encoder.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(encoder.parameters(), weight_decay=0.05, fused=True)
    for checkpoint_step in run.iterate_checkpoints({"encoder": encoder, "optimiser": optimiser}):
        while run.step < checkpoint_step:
            progress = (run.step + config.batch) / config.steps
            rate_scale = max(min(_WARM_UP_SLOPE * progress, 1 - progress), 0)
            optimiser.param_groups[0]["lr"] = config.learning_rate * rate_scale
            encoder.train(progress < _FREEZE_BATCH_NORM_PROGRESS)
            loss = encoder.compute_loss(_sample_batch(training_set, config.batch, device), config.beta)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(encoder.parameters(), _MAX_GRADIENT_NORM, foreach=True)
            optimiser.step()
            run.advance_steps(config.batch)
            run.log_metrics({"encoder/loss": loss.detach()})
        encoder.eval()
        with torch.no_grad():
            batches = validation_set.height_maps.split(_VALIDATION_BATCH_SIZE)
            outputs = torch.cat([encoder(batch.to(device)).cpu() for batch in batches])
        run.save_checkpoint(encoder, _compute_metrics(outputs, validation_set))
    run.load_best(encoder)
    return encoder.cpu()


def train_encoder(output_directory: Path, config: EncoderConfig) -> None:
    """Train `encoder` into a bundle, with its trunk in int8."""
    run = Run(output_directory, ENCODER_NAME, config)
    rng = np.random.default_rng(config.seed)
    solids = [sample_training_solid(index, rng) for index in range(config.objects)]
    training_set = render_dataset(solids, config.views, rng)
    solids = [
        sample_primitive(SHAPES[index % len(SHAPES)], rng) for index in range(config.validation_objects)
    ]
    validation_set = render_dataset(solids, 1, rng)
    encoder = _fit_encoder(run, config, training_set, validation_set)

    model_path = output_directory / f"{ENCODER_NAME}.onnx"
    float_path = run.directory / "float32.onnx"
    stride = max(1, len(training_set.height_maps) // _CALIBRATION_IMAGE_COUNT)
    calibration_maps = training_set.height_maps[::stride]
    write_onnx_model(encoder, calibration_maps[:2].numpy(), float_path)
    quantize_trunk(float_path, model_path, calibration_maps)
    float_path.unlink()

    height_maps = validation_set.height_maps.numpy()
    int8_metrics = _compute_metrics(torch.from_numpy(OnnxModel(model_path)(height_maps)), validation_set)
    recipe = run.recipe | {"int8": int8_metrics}
    register_network(output_directory, ENCODER_NAME, "height_map", height_maps[:1], _INT8_TOLERANCE, recipe)
