"""Frozen modules. Unlike `requires_grad`, this also holds what no gradient changes: a vocabulary, a bank, a mean."""

from collections.abc import Collection

from torch import nn

from vmr_zoo.errors import InputError, require


def freeze(module: nn.Module) -> None:
    for parameter in module.parameters():
        parameter.requires_grad, parameter.grad = False, None
    for x in module.modules():
        vars(x)["_is_frozen"] = True
    hold_statistics(module)


def is_frozen(module: nn.Module) -> bool:
    return vars(module).get("_is_frozen", False)


def hold_statistics(module: nn.Module) -> None:
    """Put each frozen batch norm into evaluation mode. Dropout stays on."""
    for x in module.modules():
        if is_frozen(x) and getattr(x, "track_running_stats", False):
            x.eval()


def freeze_named(model: nn.Module, names: Collection[str]) -> None:
    """Refuse a name that is no module with weights, and names that leave nothing to train."""
    modules = {name: x for name, x in model.named_modules(remove_duplicate=False) if name and x.state_dict()}
    for name in (x for x in names if x not in modules):
        parent = max((f"{x}." for x in modules if name.startswith(f"{x}.")), key=len, default="")
        choices = [x for x in modules if x.startswith(parent) and x.count(".") <= max(parent.count("."), 1)]
        raise InputError(
            f"Cannot freeze {name}: this {type(model).__name__} has no such module with weights. Choose among "
            f"{', '.join(choices) or parent[:-1]}, or the modules within them."
        )
    frozen = {x for name in names for x in modules[name].parameters()}
    require(
        any(x.requires_grad and x not in frozen for x in model.parameters()),
        f"With {', '.join(names)} frozen, nothing is left to train. Freeze fewer modules, or ones within them.",
    )
    for name in names:
        freeze(modules[name])
