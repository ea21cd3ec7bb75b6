"""A W&B workspace for the zoo's runs."""

from typing import Any

from vmr_zoo.errors import InputError
from vmr_zoo.training.callbacks.tracking import TABLE

_DRNET_TERMS = ("foreground", "boundary_iou", "global_iou", "text", "mask")
_DDCNET_TERMS = ("reconstruction", "denoise", "diversity")
SECTIONS = {
    "Scores": ["val/R1@0.5", "val/R1@0.7", "val/mIoU", "val/mAP"],
    "Losses": [f"train/{term}" for term in ("loss", "intra", "inter", *_DRNET_TERMS, *_DDCNET_TERMS)],
    "Noise mask": ["val/clips-kept", "val/true-clips-kept"],
    "Proposals": ["val/centre-spread", "val/best-of-K@0.5"],
    "Pace": ["pace/lr", "pace/queries-per-second"],
}


def workspace(entity: str, project: str) -> Any:
    """The dashboard. Only its `save()` reaches W&B."""
    try:
        import wandb_workspaces.reports.v2 as panels
        from wandb_workspaces.workspaces import Section, Workspace
    except ImportError as error:
        raise InputError("The dashboard needs `pip install wandb-workspaces`.") from error

    sections = {
        name: [panels.LinePlot(title=metric, x="trainer/global_step", y=[metric]) for metric in metrics]
        for name, metrics in SECTIONS.items()
    } | {"Examples": [panels.WeavePanelSummaryTable(table_name=TABLE)]}
    shown = [Section(name=name, panels=content, is_open=True) for name, content in sections.items()]
    return Workspace(entity=entity, project=project, name="vmr-zoo", sections=shown)


def save_dashboard(entity: str, project: str) -> str:
    """Give the address of the new dashboard."""
    import wandb

    try:
        return workspace(entity, project).save().url
    except wandb.Error as error:
        raise InputError(f"W&B did not save the dashboard: {error}") from error
