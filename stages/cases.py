"""Write the tables of cases and segments, and bring the page up to date without the student."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import plain_errors
from surgphase.pipeline.manifests import COLUMNS, LABELLED
from surgphase.pipeline.publishing import publish_file
from surgphase.report.cases import case_rows
from surgphase.report.findings import gather
from surgphase.report.page import page
from surgphase.report.tables import write_cases, write_segments


@plain_errors()
def main() -> None:
    params, videos = read_params(), LABELLED.read()
    cases = case_rows(videos, COLUMNS.read())
    write_segments(videos)  # Before the page, since an edited table is one of its problems.
    write_cases(cases, params.phases)
    # The `report` stage owns the page, and so writes it again once the student has caught up.
    publish_file(workspace.REPORT, text := page(gather(params, full_run=False)))
    write_text(workspace.INTERIM_REPORT, text)  # Until then, DVC keeps this one for checkouts.
    print(f"{len(cases)} operations are in {workspace.CASES} and {workspace.REPORT}.")


if __name__ == "__main__":
    main()
