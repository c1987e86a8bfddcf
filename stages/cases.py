"""Write the tables and the estimate, and bring the page up to date without the student."""

from surgphase.audit.accuracy import audited
from surgphase.audit.storing import design_of
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import plain_errors
from surgphase.pipeline.estimate import cross_validated
from surgphase.pipeline.manifests import AUDIT, COLUMNS, ESTIMATE, LABELLED
from surgphase.pipeline.publishing import publish_file
from surgphase.report.cases import case_rows
from surgphase.report.durations import Means
from surgphase.report.findings import gather
from surgphase.report.page import page
from surgphase.report.tables import write_cases, write_durations, write_segments


@plain_errors()
def main() -> None:
    params, videos = read_params(), LABELLED.read()
    cases, design = case_rows(videos, COLUMNS.read()), design_of(videos, AUDIT.read())
    ESTIMATE.write(estimate := audited(design) or cross_validated(videos))
    print(f"{estimate} {estimate.note}" if estimate else "There is no estimate without an audit.")
    write_segments(videos)  # Before the page, since an edited table is one of its problems.
    write_cases(cases, params.phases)
    write_durations(Means(cases, design.operations()), params.phases)
    # The `report` stage owns the page, and so writes it again once the student has caught up.
    publish_file(workspace.REPORT, text := page(gather(params, full_run=False)))
    write_text(workspace.INTERIM_REPORT, text)  # Until then, DVC keeps this one for checkouts.
    print(f"{len(cases)} operations are in {workspace.CASES} and {workspace.REPORT}.")


if __name__ == "__main__":
    main()
