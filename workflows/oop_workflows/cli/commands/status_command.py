import json

from oop_workflows.cli import options


def command(
    output: options.RunOutput, as_json: options.Json = False, storage_option: options.StorageOptions = None
) -> None:
    """Show how far a run has got, during it or after."""
    from oop_workflows.running.status import status

    found = status(output, storage_options=options.storage_options(storage_option))
    print(json.dumps(vars(found), indent=2) if as_json else found)
