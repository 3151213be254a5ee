"""The built-in policies, and the interface of all policies. None sees a scored link's true RSRP."""
