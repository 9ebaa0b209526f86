BEGIN TRANSACTION;
CREATE TABLE flow_states (
                id INTEGER PRIMARY KEY AUTOINCREMENT,
                flow_uuid TEXT NOT NULL,
                method_name TEXT NOT NULL,
                timestamp DATETIME NOT NULL,
                state_json TEXT NOT NULL
            );
INSERT INTO "flow_states" VALUES(1,'flow-1','draft','2026-12-25T09:49:26.649835+00:00','{"total": 1, "items": [], "note": "", "id": "flow-1"}');
INSERT INTO "flow_states" VALUES(2,'flow-1','review','2026-12-25T09:49:26.663805+00:00','{"total": 1, "items": [], "note": "", "id": "flow-1"}');
CREATE TABLE pending_feedback (
                id INTEGER PRIMARY KEY AUTOINCREMENT,
                flow_uuid TEXT NOT NULL UNIQUE,
                context_json TEXT NOT NULL,
                state_json TEXT NOT NULL,
                created_at DATETIME NOT NULL
            );
INSERT INTO "pending_feedback" VALUES(1,'flow-1','{"flow_id": "flow-1", "flow_class": "integrations.crewai_tests.test_stored.Approval", "method_name": "review", "method_output": "preview", "message": "Send draft?", "emit": null, "default_outcome": null, "metadata": {}, "llm": null, "requested_at": "2026-12-25T09:49:26.657481", "execution_uuid": "825e0bc5-db74-4a5e-9edb-5e8968f2795a", "trace_context": null, "method_outputs": [{"method": "draft", "output": "draft"}]}','{"total": 1, "items": [], "note": "", "id": "flow-1"}','2026-12-25T09:49:26.664278+00:00');
CREATE INDEX idx_flow_states_uuid
            ON flow_states(flow_uuid)
            ;
CREATE INDEX idx_pending_feedback_uuid
            ON pending_feedback(flow_uuid)
            ;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('flow_states',2);
INSERT INTO "sqlite_sequence" VALUES('pending_feedback',1);
COMMIT;
