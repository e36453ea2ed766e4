from recorderd_net.connection_limit import ConnectionLimit


def test_the_idlest_connection_is_evicted():
    limit = ConnectionLimit(2, (evicted := []).append)
    limit.add("a")
    limit.add("b")
    limit.touch("a")
    limit.add("c")
    assert (evicted, list(limit)) == (["b"], ["a", "c"])


def test_the_largest_group_loses_when_all_are_too_many():
    limit = ConnectionLimit(3, (evicted := []).append)
    for connection in ("a1", "b1", "b2", "c1"):
        limit.add(connection, group=connection[0])
    assert evicted == ["b1"]


def test_a_group_past_its_own_limit_loses_though_another_is_larger():
    limit = ConnectionLimit(10, (evicted := []).append)
    for connection in ("a1", "a2", "a3", "b1", "b2"):
        limit.add(connection, connection[0], most_in_group=1 if connection[0] == "b" else 5)
    assert (evicted, limit.group_size("a"), limit.group_size("b")) == (["b1"], 3, 1)


def test_a_connection_that_is_gone_may_be_touched_and_removed_again():
    limit = ConnectionLimit(1, lambda connection: limit.remove(connection))
    limit.add("a", group=1)
    limit.add("b", group=2)
    limit.touch("a")
    for connection in limit:
        limit.remove(connection)
    assert (len(limit), limit.group_size(1), limit.group_size(2)) == (0, 0, 0)
