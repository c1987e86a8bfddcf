# Runs the Python that has surgphase, whether or not its environment is activated: the one beside
# the `surgphase` command, or the one that last ran this workspace, or a clone's.
# Otherwise glibc hands each large tensor back to the system, and faults its pages in again.
export MALLOC_TRIM_THRESHOLD_="${MALLOC_TRIM_THRESHOLD_:-268435456}"
export MALLOC_MMAP_THRESHOLD_="${MALLOC_MMAP_THRESHOLD_:-33554432}"
root=${DVC_ROOT:-.}  # In a temporary experiment, DVC_ROOT is the workspace that it came from.
command=$(command -v surgphase) && beside=$(dirname "$(readlink -f "$command")")/python
[ -f "$root/.dvc/python" ] && IFS= read -r recorded <"$root/.dvc/python"
for python in "$beside" "$recorded" "$root/.venv/bin/python"; do
    [ -x "$python" ] && exec "$python" "$@"
done
python3 -c 'import surgphase' 2>/dev/null && exec python3 "$@"
echo "error: surgphase was not found. Run \`surgphase init . --upgrade\` in this workspace," \
    "with the full path of \`surgphase\` if its environment is not activated." >&2
exit 1
