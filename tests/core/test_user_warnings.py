import pytest

import jaxbandits as jb
from jaxbandits.core.user_warnings import warn_user


def test_a_warning_from_any_subpackage_is_attributed_to_the_caller():
    code = compile("warn_user('message')", jb.simulate.__code__.co_filename, "exec")
    with pytest.warns(UserWarning, match="message") as warnings:
        exec(code, {"warn_user": warn_user})
    assert warnings[0].filename == __file__
