"""Write the page for people, and the table of all segments."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import plain_errors
from surgphase.pipeline.manifests import LABELLED
from surgphase.report.findings import gather
from surgphase.report.page import page
from surgphase.report.segments import write_segments


@plain_errors()
def main() -> None:
    params, videos = read_params(), LABELLED.read()
    write_segments(videos)  # First, since an edited table is one of the page's problems.
    write_text(workspace.REPORT, page(gather(params, videos)))
    print(f"Open {workspace.REPORT} in a browser. All segments are in {workspace.SEGMENTS}.")


if __name__ == "__main__":
    main()
