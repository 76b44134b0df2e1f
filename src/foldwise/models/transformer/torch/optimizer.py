"""The parameter update, free of device synchronization. Import this only in the PyTorch process."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.torch.cuda_graphs import GraphedStep
from foldwise.models.transformer.torch.loading import DEVICE

EMA_MOMENTUM = 0.99
MAX_GRADIENT_NORM = 1.0


class Optimizer:
    """Fused AdamW with gradient clipping, loss scaling for float16, and an optional moving average of the weights."""

    def __init__(self, rate_multipliers: dict[Parameter, float], settings: EncoderSettings, dtype: torch.dtype) -> None:
        groups: dict[float, list[Parameter]] = {}
        for parameter, multiplier in rate_multipliers.items():
            parameter.requires_grad_(multiplier > 0)
            if multiplier > 0:
                parameter.grad = torch.zeros_like(parameter)  # CUDA graphs need fixed addresses
                groups.setdefault(multiplier, []).append(parameter)
        self.parameters = [parameter for parameter in rate_multipliers if parameter.requires_grad]
        self.multipliers = torch.tensor(list(groups), dtype=torch.float32, device=DEVICE)
        self.learning_rates = torch.zeros_like(self.multipliers)
        self.adam = torch.optim.AdamW(
            [{"params": group, "lr": self.learning_rates[index]} for index, group in enumerate(groups.values())],
            betas=(0.9, 0.99),
            eps=1e-7,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=settings.cuda_graphs and DEVICE.type == "cuda",
        )
        self.scaler = torch.amp.GradScaler(DEVICE.type, init_scale=1024, enabled=dtype == torch.float16)
        self.averages = [parameter.detach().clone() for parameter in self.parameters] if settings.ema else []
        self.graphed_update = GraphedStep(DEVICE, settings.cuda_graphs)

    def accumulate_gradients(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def clear_gradients(self) -> None:
        self.adam.zero_grad(set_to_none=False)

    def apply_gradients(self, learning_rate: float) -> None:
        """Update the parameters from the accumulated gradients, and zero the gradients."""
        self.graphed_update.run_step(
            self._update_parameters, {"learning_rate": np.array([learning_rate], dtype=np.float32)}
        )

    def assign_averages(self) -> None:
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            parameter.data.copy_(average)

    def _update_parameters(self, inputs: dict[str, Tensor]) -> None:
        torch.mul(self.multipliers, inputs["learning_rate"][0], out=self.learning_rates)
        self.scaler.unscale_(self.adam)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.scaler.step(self.adam)
        self.scaler.update()
        self.clear_gradients()
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            average.lerp_(parameter.detach(), 1 - EMA_MOMENTUM)
