from typing import Annotated

from typer import Option

from oop_workflows.cli import options, truth_options


def command(
    inputs: options.Inputs,
    gt: truth_options.GroundTruthPath,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The .npz file for `oop run --model`.")],
    model: Annotated[str | None, Option(metavar="FILE", help="Go on from this model, not the shipped one.")] = None,
    from_backbone: Annotated[bool, Option("--from-backbone", help="Start from the ImageNet backbone.")] = False,
    teacher: Annotated[bool, Option("--teacher", help="Let SAM 2.1 outline the objects; wants a GPU.")] = False,
    unlabelled: Annotated[list[str] | None, Option(metavar="INPUT", help="More images for the teacher.")] = None,
    steps: Annotated[int, Option(metavar="N", help="Steps of gradient descent.")] = 1000,
    batch_size: Annotated[int, Option(metavar="N", help="Views in a step.")] = 8,
    learning_rate: Annotated[float, Option(metavar="F", help="The rate at its peak.")] = 3e-4,
    seed: Annotated[int, Option(metavar="N", help="Decides the views and any new weights.")] = 0,
    scale: options.Scale = None,
    tile: options.Tile = None,
    holdout: Annotated[float, Option(metavar="SHARE", help="Images kept back to calibrate and judge.")] = 0.1,
    holdout_list: Annotated[str | None, Option(metavar="FILE", help="Keep back these images instead.")] = None,
    checkpoints: Annotated[str, Option(metavar="FOLDER", help="Local; the same command resumes.")] = "oop-checkpoints",
    data_name: Annotated[str, Option(help="What the model says it was trained on.")] = "the user's own labels",
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    ignore_exif: options.IgnoreExif = False,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
) -> None:
    """Train the learned preset on your labelled images (needs the train extra)."""
    from oop_workflows.training.train import train

    result = train(
        inputs,
        gt,
        output,
        model=model,
        from_backbone=from_backbone,
        teacher=teacher,
        unlabelled=unlabelled or (),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        scale=scale,
        tile=tile,
        holdout=holdout,
        holdout_list=holdout_list,
        checkpoints=checkpoints,
        data_name=data_name,
        gt_format=gt_format,
        image_list=image_list,
        angle=angle,
        ignore_exif=ignore_exif,
        storage_options=options.storage_options(storage_option),
        progress=not quiet,
    )
    print(result)
