"""The commands that make a world model or an IDM, and score them."""

from typing import Annotated

from typer import Argument, Option

from dreamreel.cli.shared import ConfigAndWords, Dataset, Idm, Json, Out, Real, show


def finetune(arguments: ConfigAndWords = None) -> None:
    """Train a miniature, or tune Cosmos with LoRA. The same command resumes."""
    from dreamreel import training
    from dreamreel.config import FinetuneConfig, load_training_config

    settings = load_training_config(FinetuneConfig, arguments or ())
    print(f"model={training.finetune(settings)}")


def card(
    checkpoint: Annotated[str, Argument(help="A .pt or .safetensors file, a PEFT or diffusers folder, or hf://...")],
    base: Annotated[str, Option(help="The card of the model that it was tuned from, such as predict2-2b.")],
    dataset: Real,
    steps_per_frame: Annotated[float, Option(help="1 if tuned on consecutive frames; 1.25 if 20 fps became 16.")],
    out: Out,
    lora_alpha: Annotated[float | None, Option(help="The alpha used in training, if the file holds a LoRA.")] = None,
    lora_onto: Annotated[
        str | None, Option(help="For a LoRA alone, what it was trained on: checkpoint, diffusers, or a file.")
    ] = None,
    prompt_template: Annotated[
        str | None, Option(help="The training caption, with {task} in place of the task. The base's by default.")
    ] = None,
    ema: Annotated[
        bool | None, Option("--ema/--no-ema", help="Take the moving average or the plain weights, if there are both.")
    ] = None,
    size: Annotated[str | None, Option(help="The size of the training clips, as HxW, such as 432x768.")] = None,
) -> None:
    """Write the card for a checkpoint that was tuned elsewhere."""
    from dreamreel.adopt import TILING_IMAGE, adopt

    folder = adopt(checkpoint, base, dataset, steps_per_frame, out, lora_alpha, lora_onto, prompt_template, ema, size)
    print(f"model={folder}\ncheck that {folder}/{TILING_IMAGE} is laid out as your training clips were")


def idm_train(arguments: ConfigAndWords = None, json: Json = False) -> None:
    """Train an IDM and score it on held-out episodes. The same command resumes."""
    from dreamreel.config import IdmConfig, load_training_config
    from dreamreel.training import train_idm

    settings = load_training_config(IdmConfig, arguments or ())
    scores = train_idm(settings)
    show(scores, json, f"{scores}\n\nidm={settings.out}, which also holds these scores and their plots")


def idm_eval(
    idm: Idm,
    dataset: Dataset,
    out: Annotated[str | None, Option(help="Where to keep the scores and their plots.")] = None,
    json: Json = False,
) -> None:
    """Score an IDM against a dataset's true labels."""
    from dreamreel.scoring import evaluate_idm

    show(evaluate_idm(idm, dataset, out), json)
