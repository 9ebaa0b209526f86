def test_only_the_unguarded_agent_ships_to_the_old_address(run_example):
    done = run_example("shared_state.py")
    assert (done.returncode, done.stderr) == (0, "")
    unguarded, guarded = done.stdout.split("With isolation='serializable':")
    assert "Shipped: ['Parcel for 1 Old Road']. Level L0.\n  stale-generation: " in unguarded
    assert guarded.splitlines()[-3:] == [
        "  The agent plans a delivery to 2 New Street.",
        "  Shipped: ['Parcel for 2 New Street']. Level L4.",
        "After a retraction, shipped: []. The order holds {'address': '2 New Street'}.",
    ]
