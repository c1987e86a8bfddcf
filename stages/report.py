"""Write the page for people."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.pipeline.publishing import publish_file
from surgphase.report.findings import gather
from surgphase.report.page import page


@plain_errors()
def main() -> None:
    publish_file(workspace.REPORT, page(gather(read_params(), full_run=True)))
    print(f"Open {workspace.REPORT} in a browser.")


if __name__ == "__main__":
    main()
