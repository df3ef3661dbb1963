"""Commands that export, plot or describe a model, or list the devices."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbow_gpu.cli.arguments import Force, Json, ModelPath, check_not_an_input, load_model
from cbow_gpu.cli.output import decode_argument, print_diagnostic, print_json, print_result, print_table
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Format, TableChoice, format_flag


def export(
    model: ModelPath,
    out: Annotated[
        Path,
        Argument(metavar="OUT", help="Output file. A .gz, .bz2 or .xz extension compresses it. - is standard output."),
    ],
    format: Annotated[Format | None, Option(help="Default: from OUT's extension, else word2vec-text.")] = None,
    table: Annotated[
        TableChoice | None, Option("--vectors", help="Table to export. Default: the model's final vectors.")
    ] = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale each vector to unit norm.")] = False,
    force: Force = False,
) -> None:
    """Write the vectors of MODEL to OUT, in another tool's format."""
    from cbow_gpu.vectors.writing import get_metadata_path

    for target in (out, get_metadata_path(out)) if format == "projector" or out.suffix == ".tsv" else (out,):
        check_not_an_input(target, model, get_metadata_path(model))
    vectors = load_model(model, vectors_only=True).vectors if table is None else load_model(model).vectors_of(table)
    paths = vectors.export(out, format, force, normalize)
    print_diagnostic(f"Wrote {len(vectors):,} vectors to {' and '.join(map(str, paths))}.")


def plot(
    model: ModelPath,
    words: Annotated[list[str] | None, Argument(help="If omitted, the loss curve is plotted.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A .png or .svg file.")] = None,
    n: Annotated[int, Option("-n", min=0, help="Number of neighbours per word.")] = 8,
    force: Force = False,
) -> None:
    """Plot WORDS and their neighbours in two dimensions, or the loss curve of MODEL."""
    from cbow_gpu.vectors import plots

    output = output or Path(f"{model.stem}-{'words' if words else 'loss'}.png")
    check_not_an_input(output, model)
    if words:
        figure = load_model(model, vectors_only=True).vectors.plot(list(map(decode_argument, words)), n)
    else:
        record = getattr(load_model(model), "record", None)
        if not record or not record.losses:
            raise CbowError(f"{model} has no loss history. Pass WORDS to plot their vectors instead.")
        curves = {"training": record.losses, "validation": record.validation_losses}
        figure = plots.plot_loss_curves({name: losses for name, losses in curves.items() if losses})
    plots.save_figure(figure, output, force)
    print_diagnostic(f"Wrote {output}.")


def info(model: ModelPath, as_json: Json = False) -> None:
    """Show the settings, corpus statistics, losses and format version of MODEL."""
    from cbow_gpu.model.loading import describe_file

    fields = describe_file(model)
    if as_json:
        print_json(**fields)
        return
    settings = fields.pop("settings", None)
    curves = {name: fields.pop(name) for name in list(fields) if "losses" in name}
    print_table(
        (name.replace("_", " "), f"{value:.1f}" if isinstance(value, float) else value)
        for name, value in fields.items()
    )
    for name, losses in curves.items():
        print_result(f"{name.replace('_', ' ')}: {' '.join(f'{loss:.5f}' for loss in losses)}")
    if settings:
        print_result("settings:")
        print_table(((format_flag(name), value) for name, value in settings.items() if value is not None), "  ")


def devices() -> None:
    """List the CPU threads and GPUs that training can use."""
    from cbow_gpu.runtime import machine
    from cbow_gpu.runtime.backend import CPU, Cuda, count_gpus

    print_result(f"cpu: {machine.count_usable_cores()} threads, {CPU.get_free_memory() / 1e9:.1f} GB free")
    try:
        gpu_count = count_gpus()
    except CbowError as error:
        print_result(f"cuda: not available: {error}")
        return
    for index in range(gpu_count):
        try:
            gpu = Cuda(index)
            print_result(f"{gpu.name}: {gpu.get_free_memory() / 1e9:.1f} GB free")
        except CbowError as error:
            print_result(f"cuda:{index}: not available: {error}")
