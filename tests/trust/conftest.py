from tests.user_policies import own_process  # noqa: F401
