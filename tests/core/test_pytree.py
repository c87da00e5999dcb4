import jax

import jaxbandits as jb


class Left(jb.Struct):
    size: int = jb.static(2)
    weight: float = 1.0


class Right(Left):
    pass


def test_a_structure_holds_the_class_and_the_static_fields_but_no_number():
    same, *others = map(jax.tree.structure, [Left(weight=3.0), Right(), Left(size=3)])
    assert same == jax.tree.structure(Left())
    assert same not in others


def test_a_map_keeps_the_class_and_names_the_fields():
    mapped = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), Right(size=5))
    assert (type(mapped), mapped.size, mapped.weight) == (Right, 5, ".weight")
