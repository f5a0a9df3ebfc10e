"""`fastmsf doctor`: describe the install, and check the kernels on this card."""

import typer

from .options import Device


def doctor(device: Device = None) -> None:
    """Show versions and back ends, then check every kernel. Exits with 1 on a mismatch."""
    from .._plumbing.devices import choose_device
    from ..diagnostics.doctor import backend_on, check_kernels, describe_device, versions
    from ..diagnostics.op_cases import SHAPES

    chosen = choose_device(device)
    backend, reason = backend_on(chosen)
    lines = versions() | {"device": describe_device(chosen)} | dict.fromkeys(SHAPES, f"{backend}: {reason}")
    for name, value in lines.items():
        print(f"{name:<22}{value}")
    if backend != "triton":
        print("\nNo kernel is in use, so none was checked.")
        return
    print()
    failures = 0
    for check in check_kernels(chosen):
        failures += not check.passed
        print(
            f"{check.op:<22}{check.case:<22}{'ok' if check.passed else 'FAILED':<8}{check.detail}", flush=True
        )
    if failures:
        print(f"\n{failures} of the checks failed. FASTMSF_BACKEND=reference avoids the kernels.")
    raise typer.Exit(1 if failures else 0)
