"""The API's description of itself."""

from upend.task.registry import load_tasks


def test_every_route_has_a_summary_and_a_description(server):
    for path, operations in server.request_json("GET", "/openapi.json")["paths"].items():
        for method, operation in operations.items():
            assert operation.get("summary"), (method, path)
            assert operation.get("description"), (method, path)


def test_skills_lists_the_registered_tasks(client):
    round_counts = {task.name: task.round_count for task in client.skills().tasks}
    assert round_counts == {name: task.round_count for name, task in load_tasks().items()}
