"""The trunk of a ViT, whose layers can be narrowed or replaced by NSGA-ViT's operations."""

from math import isqrt, prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.networks.layers import Kernels, Pointwise, SelfAttention
from evocell.networks.pretrained.base import StateDict, Trunk
from evocell.networks.pretrained.fitting import fit_linear_map, select_channels
from evocell.networks.pretrained.input_bands import adapt_input_kernel
from evocell.networks.pretrained.replacement import Replacement
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.cost import get_token_grids
from evocell.spaces.pretrained.layout import (
    KEEP,
    REPLACEMENTS,
    SKIP,
    TransformerLayout,
    is_attention,
)
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION

# With fewer tokens than in pre-training, attention concentrates on too few of them. Its logits are
# multiplied by this power of the ratio of the resolutions.
_QUERY_SCALE_EXPONENT = 1 / 3
# Below this resolution, interpolated position embeddings differ too much between adjacent tokens,
# so the tokens get those of the center of a pre-training image.
_MIN_INTERPOLATED_RESOLUTION = 128


class FeedForward(nn.Module):
    """An FFN with the interface of `SelfAttention`."""

    def __init__(self, width: int, inner_width: int, kernels: Kernels) -> None:
        super().__init__()
        self.hidden = Pointwise(width, inner_width, kernels, bias=True)
        self.out = Pointwise(inner_width, width, kernels, bias=True)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.out(self.compute_context(tokens))
        return output

    def compute_context(self, tokens: Tensor) -> Tensor:
        """Return the input of `out`."""
        return F.gelu(self.hidden(tokens))


class Layer(nn.Module):
    """Layer `index` of `layout` with `edit` applied: a norm and an operation, with a residual."""

    def __init__(self, layout: TransformerLayout, index: int, edit: str, kernels: Kernels) -> None:
        super().__init__()
        self._index = index
        self.norm = nn.LayerNorm(layout.width, layout.norm_epsilon)
        inner_width = layout.get_inner_width(index, edit)
        self.operation: Replacement | SelfAttention | FeedForward
        if edit in REPLACEMENTS:
            self.operation = Replacement(edit, layout.width, kernels)
        elif is_attention(index):
            head_count = inner_width * layout.head_count // layout.width
            self.operation = SelfAttention(layout.width, head_count, kernels, inner_width)
        else:
            self.operation = FeedForward(layout.width, inner_width, kernels)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = tokens + self.operation(self.norm(tokens))
        return output

    def inherit_weights(self, weights: StateDict, query_scale: float) -> None:
        """Load an unedited layer. `query_scale` and any layer scale are merged into the weights."""
        prefix = f"blocks.{self._index // 2}."
        if is_attention(self._index):
            sources = {"norm": "norm1", "operation.qkv": "attn.qkv", "operation.out": "attn.proj"}
        else:
            sources = {"norm": "norm2", "operation.hidden": "mlp.fc1", "operation.out": "mlp.fc2"}
        state = {
            f"{target}.{name}": weights[f"{prefix}{source}.{name}"]
            for target, source in sources.items()
            for name in ("weight", "bias")
        }
        if (scale := weights.get(f"{prefix}ls{1 + self._index % 2}.gamma")) is not None:
            state["operation.out.weight"] = state["operation.out.weight"] * scale[:, None]
            state["operation.out.bias"] = state["operation.out.bias"] * scale
        self.load_state_dict(state)
        if isinstance(self.operation, SelfAttention):
            for parameter in self.operation.qkv.parameters():
                parameter[: len(parameter) // 3] *= query_scale

    def fit_to_original(self, original: "Layer", tokens: Tensor) -> None:
        """Approximate the unedited layer `original` on its input `tokens`."""
        source = original.operation
        assert not isinstance(source, Replacement)
        self.norm.load_state_dict(original.norm.state_dict())
        inputs = original.norm(tokens)
        context = source.compute_context(inputs)
        targets = source.out(context)
        # A projection per role, shape (role, inner_width, ...): query, key and value, or hidden.
        expansion = source.qkv if isinstance(source, SelfAttention) else source.hidden
        expansion_weight = expansion.weight.unflatten(0, (-1, context.shape[2]))
        expansion_bias = expansion.bias.unflatten(0, (-1, context.shape[2]))

        operation = self.operation
        if isinstance(operation, Replacement):
            kept = select_channels(
                context, source.out.weight, min(inputs.shape[2], context.shape[2])
            )
            operation.fit(
                self.norm,
                tokens,
                targets,
                projection=(expansion_weight[-1, kept], expansion_bias[-1, kept]),
                mixes_tokens=isinstance(source, SelfAttention),
            )
            return
        group_size = operation.head_width if isinstance(operation, SelfAttention) else 1
        kept = select_channels(context, source.out.weight, operation.out.in_features, group_size)
        narrowed = operation.qkv if isinstance(operation, SelfAttention) else operation.hidden
        narrowed.weight.copy_(expansion_weight[:, kept].flatten(0, 1))
        narrowed.bias.copy_(expansion_bias[:, kept].flatten())
        weight, bias = fit_linear_map(context[..., kept], targets, source.out.weight[:, kept])
        operation.out.load_state_dict({"weight": weight, "bias": bias})


class TransformerTrunk(Trunk):
    """The trunk of `arch`, whose layout is `layout`, for images of `channels` bands."""

    def __init__(
        self, arch: PretrainedArch, layout: TransformerLayout, channels: int, kernels: Kernels
    ) -> None:
        super().__init__(arch.depth)
        self._arch = arch
        self._layout = layout
        self._kernels = kernels
        self._grid, _ = get_token_grids(arch, layout)
        width = layout.width
        self.patches = nn.Conv2d(channels, width, layout.patch_size, stride=layout.patch_size)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + prod(self._grid), width))
        self.layers = nn.ModuleList(
            nn.Identity() if edit == SKIP else Layer(layout, index, edit, kernels)
            for index, edit in enumerate(arch.edits)
        )
        self.norm = nn.LayerNorm(width, layout.norm_epsilon)

    def embed_images(self, images: Tensor) -> Tensor:
        patch_tokens = self.patches(images).flatten(2).mT
        class_tokens = self.class_token.expand(images.shape[0], -1, -1)
        return torch.cat([class_tokens, patch_tokens], dim=1).add(self.positions)

    def run_layer(self, index: int, state: Tensor) -> Tensor:
        output: Tensor = self.layers[index](self._pool_tokens(index, state))
        return output

    def probe_layer(self, index: int, state: Tensor) -> tuple[Tensor, Tensor | None]:
        # An attention layer adds little without its FFN, so only whole blocks are scored.
        is_block_boundary = is_attention(index) and self._arch.edits[index - 1] != SKIP
        features = self.pool_features(state) if is_block_boundary else None
        return self.run_layer(index, state), features

    def pool_features(self, state: Tensor) -> Tensor:
        tokens = self.norm(state)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def inherit_weights(self, weights: StateDict, images: Tensor) -> None:
        kernel = adapt_input_kernel(weights["patch_embed.proj.weight"], images)
        self.patches.load_state_dict({"weight": kernel, "bias": weights["patch_embed.proj.bias"]})
        self.norm.load_state_dict({name: weights[f"norm.{name}"] for name in ("weight", "bias")})
        self.class_token.copy_(weights["cls_token"])
        self.positions.copy_(self._adapt_positions(weights["pos_embed"]))
        resolution_ratio = min(1.0, self._arch.resolution / PRETRAINING_RESOLUTION)
        query_scale = resolution_ratio**_QUERY_SCALE_EXPONENT

        edits = self._arch.edits
        fitted = [index for index, edit in enumerate(edits) if edit not in (KEEP, SKIP)]
        tokens = self.embed_images(images) if fitted else images
        for index, layer in enumerate(self.layers):
            if isinstance(layer, Layer) and index in fitted:
                original = Layer(self._layout, index, KEEP, self._kernels).to(images.device)
                original.inherit_weights(weights, query_scale)
                layer.fit_to_original(original, self._pool_tokens(index, tokens))
            elif isinstance(layer, Layer):
                layer.inherit_weights(weights, query_scale)
            if index < max(fitted, default=0):
                tokens = self.run_layer(index, tokens)

    def resample_positions(
        self,
        positions: Tensor,
        grid: tuple[int, int],
        uncropped_grid: tuple[int, int] | None = None,
    ) -> Tensor:
        """Interpolate `positions` from `grid` to this trunk's, or crop any `uncropped_grid`."""
        target_grid = uncropped_grid or self._grid
        feature_map = positions[:, 1:].mT.unflatten(2, grid)
        # As timm does it, which takes 2 s to import.
        feature_map = F.interpolate(feature_map, target_grid, mode="bicubic", antialias=True)
        for dim, size in enumerate(self._grid, start=2):
            feature_map = feature_map.narrow(dim, (feature_map.shape[dim] - size) // 2, size)
        return torch.cat([positions[:, :1], feature_map.flatten(2).mT], dim=1)

    def _adapt_positions(self, positions: Tensor) -> Tensor:
        """Return this trunk's position embeddings, given the backbone's square `positions`."""
        side = isqrt(positions.shape[1] - 1)
        rows, columns = self._grid
        if self._arch.resolution < _MIN_INTERPOLATED_RESOLUTION:
            pretraining_side = min(side, PRETRAINING_RESOLUTION // self._layout.patch_size)
            rows, columns = max(rows, pretraining_side), max(columns, pretraining_side)
        return self.resample_positions(positions, (side, side), (rows, columns))

    def freeze_prefix(self, fraction: float) -> None:
        if fraction:
            frozen_layers = self.layers[: round(fraction * self.depth)]
            for part in (self.patches, self.class_token, self.positions, frozen_layers):
                part.requires_grad_(False)

    def _pool_tokens(self, index: int, tokens: Tensor) -> Tensor:
        """Return the input of layer `index`, given the previous layer's output `tokens`."""
        if index != self._arch.pool_index:
            return tokens
        feature_map = tokens[:, 1:].mT.unflatten(2, self._grid)
        pooled = F.avg_pool2d(feature_map, 2, ceil_mode=True, count_include_pad=False)
        return torch.cat([tokens[:, :1], pooled.flatten(2).mT], dim=1)
