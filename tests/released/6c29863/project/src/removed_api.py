def describe(engine):
    first = engine.get_binding_name(0)
    last = engine.get_binding_name(engine.num_bindings - 1)
    return first, last
