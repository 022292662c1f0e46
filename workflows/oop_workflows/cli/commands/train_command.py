from typing import Annotated

from typer import Argument, Option

from oop_workflows.cli import options, truth_options

_MODEL = "The model to start from: broad (the default), voc, or a file from `oop train`."
_SETS = "A TOML file that names several image sets and their shares, in place of INPUT and --gt."
_FROM_BACKBONE = "Start from an ImageNet backbone, not from a trained model. Needs --teacher."
_TRAIN_BACKBONE = "Train the whole network, for large and varied data. It must then learn anew where to zoom."
_TEACHER = "Have SAM 2.1 outline the labelled boxes and find unlabelled objects. Slow without a GPU."
_UNLABELLED = "More images, without labels, for --teacher to label. Repeatable."
_STEPS = "Steps of gradient descent. By default 150 for a few images, and more for more."
_LEARNING_RATE = "The peak learning rate: by default 0.002, or 0.0003 if the backbone is trained."
_HOLDOUT = "The share of the images that is not trained on, but used to judge the model."
_CHECKPOINTS = "A local folder for checkpoints and scratch data. The same command resumes from it."


def command(
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The .npz file for `oop run --model`.")],
    inputs: Annotated[list[str] | None, Argument(metavar="INPUT", help="The images, as for `oop run`.")] = None,
    gt: Annotated[str | None, Option("--gt", metavar="PATH", help=truth_options.GT_HELP)] = None,
    sets: Annotated[str | None, Option(metavar="FILE", help=_SETS)] = None,
    model: Annotated[str | None, Option(metavar="NAME|FILE", help=_MODEL)] = None,
    from_backbone: Annotated[bool, Option("--from-backbone", help=_FROM_BACKBONE)] = False,
    train_backbone: Annotated[bool, Option("--train-backbone", help=_TRAIN_BACKBONE)] = False,
    teacher: Annotated[bool, Option("--teacher", help=_TEACHER)] = False,
    unlabelled: Annotated[list[str] | None, Option(metavar="INPUT", help=_UNLABELLED)] = None,
    steps: Annotated[int | None, Option(metavar="N", help=_STEPS)] = None,
    batch_size: Annotated[int, Option(metavar="N", help="Random crops of the images in each step.")] = 4,
    learning_rate: Annotated[float | None, Option(metavar="F", help=_LEARNING_RATE)] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the random crops and any new weights.")] = 0,
    scale: options.Scale = None,
    tile: options.Tile = None,
    holdout: Annotated[float, Option(metavar="SHARE", help=_HOLDOUT)] = 0.1,
    holdout_list: Annotated[
        str | None, Option(metavar="FILE", help="A text file of the images to hold out, in place of --holdout.")
    ] = None,
    checkpoints: Annotated[str, Option(metavar="FOLDER", help=_CHECKPOINTS)] = "oop-checkpoints",
    data_name: Annotated[str, Option(help="What the model says it was trained on.")] = "the user's own labels",
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    trust_labels: truth_options.TrustLabels = False,
    overwrite: options.Overwrite = False,
    ignore_exif: options.IgnoreExif = False,
    bands: options.Bands = None,
    workers: options.Workers = None,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
) -> None:
    """Fine-tune the network to find and name your labelled objects. Needs PyTorch: install the `train` extra."""
    from oop_workflows.training.train import train

    result = train(
        inputs or (),
        gt,
        output,
        sets=sets,
        model=model,
        from_backbone=from_backbone,
        train_backbone=train_backbone,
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
        trust_labels=trust_labels,
        overwrite=overwrite,
        ignore_exif=ignore_exif,
        bands=bands,
        workers=workers,
        storage_options=options.storage_options(storage_option),
        progress=not quiet,
    )
    print(result)
