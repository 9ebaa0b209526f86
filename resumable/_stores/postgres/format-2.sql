-- What format 2 adds to the tables of format-1.sql, and all the functions. Each request is one call
-- of a function: a round trip and a transaction of its own. Each relies on `_SETTINGS` in link.py.
-- The functions replace those of release 0.1.0, so that its workers are told to upgrade.

ALTER TABLE {ns}.entries ADD COLUMN keys bytea NOT NULL DEFAULT '';  -- joined by spaces

-- Whether a process has seen it lose commits, and when someone last accepted that.
ALTER TABLE {ns}.journal
    ADD COLUMN marked boolean NOT NULL DEFAULT false, ADD COLUMN accepted timestamptz;

CREATE TABLE {ns}.index_entries (key bytea, id bytea, PRIMARY KEY (key, id));

-- Behind a pooler, any request may reach another server than the last one did.
-- `ours` is "format:id". Release 0.1.0 sends the id alone. Returns whether the journal is marked.
CREATE OR REPLACE FUNCTION {ns}.admit(ours text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    is_marked boolean;
BEGIN
    SELECT marked INTO is_marked FROM {ns}.journal
    WHERE format::text || ':' || id = ours AND NOT pg_is_in_recovery();
    IF FOUND THEN
        RETURN is_marked;
    ELSIF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction;
    ELSIF EXISTS (SELECT FROM {ns}.journal WHERE id IN (ours, split_part(ours, ':', 2))) THEN
        RAISE 'it has a newer format than this version''s. Upgrade resumable';
    END IF;
    RAISE undefined_table;
END $$;

CREATE OR REPLACE FUNCTION {ns}.read(ours text, wanted bytea) RETURNS SETOF {ns}.entries
LANGUAGE plpgsql AS $$
DECLARE
    ignored boolean := {ns}.admit(ours);
BEGIN
    RETURN QUERY SELECT * FROM {ns}.entries WHERE id = wanted;
END $$;

CREATE OR REPLACE FUNCTION {ns}.scan(ours text, of_parent bytea, of_flag bytea, after bytea, most bigint)
RETURNS SETOF {ns}.entries
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    ignored boolean := {ns}.admit(ours);
BEGIN
    -- With "=" the planner could walk the primary key and filter.
    IF of_flag IS NOT NULL THEN
        RETURN QUERY SELECT * FROM {ns}.entries
        WHERE (flag, id) > (of_flag, after) AND flag <= of_flag AND flag <> ''
        ORDER BY flag, id LIMIT most;
    ELSIF of_parent IS NOT NULL THEN
        RETURN QUERY SELECT * FROM {ns}.entries
        WHERE (parent, id) > (of_parent, after) AND parent <= of_parent
        ORDER BY parent, id LIMIT most;
    ELSE
        RETURN QUERY SELECT * FROM {ns}.entries WHERE id > after ORDER BY id LIMIT most;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION {ns}.range(ours text, after bytea, before bytea, most bigint)
RETURNS SETOF {ns}.entries
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    ignored boolean := {ns}.admit(ours);
BEGIN
    -- With a plain join, a plan made for a tiny table could walk all entries for each key.
    RETURN QUERY SELECT listed.id, version, parent, flag, data, keys
    FROM {ns}.index_entries listed
    LEFT JOIN LATERAL (SELECT * FROM {ns}.entries WHERE id = listed.id LIMIT 1) entry ON true
    WHERE key > after AND key < before ORDER BY key LIMIT most;
END $$;

CREATE OR REPLACE FUNCTION {ns}.reindex(of_id bytea, old_keys bytea, new_keys bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    one text;
BEGIN
    FOREACH one IN ARRAY string_to_array(convert_from(old_keys, 'UTF8'), ' ') LOOP
        DELETE FROM {ns}.index_entries WHERE key = convert_to(one, 'UTF8') AND id = of_id;
    END LOOP;
    FOREACH one IN ARRAY string_to_array(convert_from(new_keys, 'UTF8'), ' ') LOOP
        INSERT INTO {ns}.index_entries VALUES (convert_to(one, 'UTF8'), of_id)
        ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

-- Gives the mark, the seconds since it was cleared, and each sender's last serial or 0.
CREATE OR REPLACE FUNCTION {ns}.audit(ours text, senders text[])
RETURNS TABLE (is_marked boolean, accepted_ago text, serials text)
LANGUAGE plpgsql AS $$
DECLARE
    ignored boolean := {ns}.admit(ours);
BEGIN
    RETURN QUERY SELECT marked, extract(epoch FROM clock_timestamp() - accepted)::text,
        array_to_string(ARRAY(
            SELECT coalesce((SELECT serial FROM {ns}.receipts WHERE sender = one), 0)
            FROM unnest(senders) WITH ORDINALITY given (one, place) ORDER BY place
        ), ' ')
    FROM {ns}.journal;
END $$;

-- Returns a Verdict: 0 stale, 1 applied, 2 lapsed, 3 predecessor lost, 4 marked, 5 witness lost. A
-- term or an earlier serial of 0 asks for no check. Advisory locks cover absent rows too. The
-- caller has put their keys in order, and inverted those to be shared.
-- PL/pgSQL sets up each expression anew in each transaction, so the usual path has few of them.
CREATE OR REPLACE FUNCTION {ns}.commit(
    ours text, from_sender text, its_serial bigint, earlier_sender text, earlier_serial bigint,
    by_process text, in_term bigint, sync boolean, locks bigint[],
    versions bigint[][],  -- of each write: expected, new (0 to only check)
    texts bytea[][],  -- of each write: id, parent, flag, data, keys
    mark bigint,  -- 0 ignore, 1 heed, 2 set, 3 clear
    witness_senders text[], witness_serials bigint[]
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    is_marked boolean;
    refusal integer;  -- the first reason not to apply it
    key bigint;
    stored bigint;
    stored_keys bytea;
    old_keys bytea[];  -- of the writes that change them
    ignored boolean;
BEGIN
    FOREACH key IN ARRAY locks LOOP
        ignored := CASE WHEN key < 0 THEN pg_advisory_xact_lock_shared(~key)
            ELSE pg_advisory_xact_lock(key) END IS NULL;
    END LOOP;
    is_marked := {ns}.admit(ours);
    FOR i IN 1 .. cardinality(witness_senders) LOOP
        PERFORM FROM {ns}.receipts WHERE sender = witness_senders[i] AND serial >= witness_serials[i];
        IF NOT FOUND THEN
            RETURN 5;
        END IF;
    END LOOP;
    <<checks>> BEGIN
        IF earlier_serial <> 0 THEN
            PERFORM FROM {ns}.receipts WHERE sender = earlier_sender
                AND (serial > earlier_serial OR serial = earlier_serial AND verdict = 1);
            IF NOT FOUND THEN
                refusal := 3;
                EXIT checks;
            END IF;
        END IF;
        FOR i IN 1 .. cardinality(versions) / 2 LOOP
            SELECT version, keys INTO stored, stored_keys FROM {ns}.entries WHERE id = texts[i][1];
            IF coalesce(stored, 0) <> versions[i][1] THEN
                refusal := 0;
                EXIT checks;
            ELSIF coalesce(stored_keys, '') <> texts[i][5] THEN
                old_keys[i] := coalesce(stored_keys, '');
            END IF;
        END LOOP;
        IF is_marked AND mark = 1 THEN  -- after the versions, so that a finished effect replays
            refusal := 4;
        ELSIF in_term <> 0 THEN
            PERFORM FROM {ns}.leases WHERE process = by_process AND term = in_term
                AND NOT lapsed AND expires > clock_timestamp();
            IF NOT FOUND THEN
                refusal := 2;
            END IF;
        END IF;
    END checks;

    -- Each waits for another try of the same batch that is still under way. The second could do
    -- both jobs, but it locks the row before it updates it, which is a twentieth of a commit.
    UPDATE {ns}.receipts SET serial = its_serial, verdict = coalesce(refusal, 1), used = now()
    WHERE sender = from_sender AND serial < its_serial;
    IF NOT FOUND THEN
        INSERT INTO {ns}.receipts AS last
        VALUES (from_sender, its_serial, coalesce(refusal, 1), now())
        ON CONFLICT (sender) DO UPDATE
        SET serial = excluded.serial, verdict = excluded.verdict, used = excluded.used
        WHERE last.serial < excluded.serial;
    END IF;
    IF NOT FOUND THEN  -- a repeat
        UPDATE {ns}.receipts SET used = now() WHERE sender = from_sender AND serial = its_serial
        RETURNING nullif(verdict, 1) INTO refusal;
        IF NOT FOUND THEN
            refusal := 0;  -- its sender has moved on
        END IF;
    ELSIF refusal IS NULL THEN
        IF mark > 1 THEN
            UPDATE {ns}.journal SET marked = mark = 2,
                accepted = CASE WHEN mark = 3 THEN clock_timestamp() ELSE accepted END;
        END IF;
        FOR i IN 1 .. cardinality(versions) / 2 LOOP
            CONTINUE WHEN versions[i][2] = 0;
            IF versions[i][1] = 0 THEN
                INSERT INTO {ns}.entries
                VALUES (
                    texts[i][1], versions[i][2], texts[i][2], texts[i][3], texts[i][4], texts[i][5]
                );
            ELSE
                UPDATE {ns}.entries
                SET version = versions[i][2], flag = texts[i][3], data = texts[i][4],
                    keys = texts[i][5]
                WHERE id = texts[i][1];
            END IF;
            IF old_keys[i] IS NOT NULL THEN
                PERFORM {ns}.reindex(texts[i][1], old_keys[i], texts[i][5]);
            END IF;
        END LOOP;
    END IF;

    ignored := CASE
        WHEN NOT sync OR refusal IS NOT NULL THEN set_config('synchronous_commit', 'off', true)
        WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true)
    END IS NULL;
    RETURN coalesce(refusal, 1);
END $$;

-- A renewal is synced: if a crash took it back, a process would trust a lease it no longer has.
CREATE OR REPLACE FUNCTION {ns}.renew(
    ours text, of_process text, its_term bigint, seconds float8, its_note text, first boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ignored boolean := {ns}.admit(ours);
    span interval := make_interval(secs => seconds);
    forgotten timestamptz := now() - make_interval(secs => {retention});
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF first THEN
        DELETE FROM {ns}.leases WHERE process IN
            (SELECT process FROM {ns}.leases WHERE expires < forgotten FOR UPDATE SKIP LOCKED);
        DELETE FROM {ns}.receipts WHERE sender IN
            (SELECT sender FROM {ns}.receipts WHERE used < forgotten FOR UPDATE SKIP LOCKED);
        INSERT INTO {ns}.leases VALUES (of_process, 0, now(), true, its_note) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE {ns}.leases
    SET term = its_term, expires = clock_timestamp() + span, lapsed = false, note = its_note
    WHERE process = of_process AND (
        first AND term < its_term OR term = its_term AND NOT lapsed AND expires > clock_timestamp()
    );
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION {ns}.lease(ours text, of_process text) RETURNS SETOF {ns}.leases
LANGUAGE plpgsql AS $$
DECLARE
    ignored boolean := {ns}.admit(ours);
BEGIN
    UPDATE {ns}.leases SET lapsed = true
    WHERE process = of_process AND NOT lapsed AND expires <= clock_timestamp();
    RETURN QUERY SELECT * FROM {ns}.leases WHERE process = of_process;
END $$;
