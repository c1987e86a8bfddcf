from reporting import timeline

from surgphase.archive.disagreement import disagreements, odd_orders


def of(phases):
    return timeline(*((60 * (n + 1), phase) for n, phase in enumerate(phases)))


def test_only_an_order_that_is_far_from_all_others_is_named():
    usual = {"x": of("ABCD"), "y": of("ABCD")}
    assert not odd_orders(usual | {"z": of("ABDC")})
    assert not odd_orders({"x": of("ABCD"), "z": of("CBAD")})
    [(name, text)] = odd_orders(usual | {"z": of("CBAD")}).items()
    assert name == "z" and "C (0:00 to 1:00) comes before A (2:00 to 3:00)" in text


def test_a_swap_is_blamed_on_its_annotation_though_it_misleads_the_others_teachers():
    right, swapped = of("ABCD"), of("ACBD")
    assert not disagreements({"x": (right, right), "y": (right, of("ABBD"))})
    found = disagreements({"x": (right, swapped), "y": (right, right), "z": (swapped, right)})
    assert [*found] == ["z"] and "swapped C (1:00 to 2:00) and B (2:00 to 3:00)" in found["z"]
    assert [*disagreements({"x": (right, swapped), "z": (swapped, right)})] == ["x", "z"]


def test_an_odd_order_is_blamed_even_if_only_the_others_look_swapped():
    right, swapped = of("ABCD"), of("DBCA")
    videos = {"x": (right, swapped), "y": (right, swapped), "z": (swapped, of("BBCC"))}
    assert [*disagreements(videos)] == ["z"]


def test_an_annotation_with_other_times_is_named():
    right = of("ABCD")
    found = disagreements({"x": (right, right), "y": (right, right), "z": (of("AAAB"), right)})
    assert [*found] == ["z"] and "25%" in found["z"] and "1:00 to 4:00" in found["z"]
