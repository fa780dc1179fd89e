"""The `doctor` command."""

from typer import Context

from fleetsearch.cli.options import Json, with_fleet_options
from fleetsearch.cli.output import print_table
from fleetsearch.cli.progress import printable
from fleetsearch.cli.running import run_and_show
from fleetsearch.commands import doctor as api
from fleetsearch.records.errors import RunError


@with_fleet_options
def doctor(context: Context, json: Json = False) -> None:
    """Print the devices and versions, and test each device."""
    diagnosis = run_and_show(api.doctor, context, _print)
    if diagnosis.problems:
        raise RunError("; ".join(diagnosis.problems))


def _print(diagnosis: api.Diagnosis) -> None:
    versions = dict(diagnosis.versions)
    for test in diagnosis.devices:
        versions |= test.device.versions
    print_table(("Software", "Version"), versions.items(), left=2)
    for test in diagnosis.devices:
        device = test.device
        facts = [device.model, f"{device.dtype} on the {diagnosis.backend} backend"]
        facts += [f"{device.sm_count} SMs"] if device.sm_count else []
        facts += [f"{device.memory_bytes / 2**30:.1f} GiB usable"] if device.memory_bytes else []
        result = f"self-test {'passed' if test.passed else 'FAILED'}: {test.detail}"
        print(f"\n  {printable(str(device))}")
        for line in (", ".join(facts), result, *device.notes):
            print(f"    {printable(line)}")
