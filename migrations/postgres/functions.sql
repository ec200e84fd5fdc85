-- Orders the rows of Task and TaskSignal. Whoever may insert into those needs no further grant.
CREATE SEQUENCE TaskOrder;
GRANT USAGE ON SEQUENCE TaskOrder TO PUBLIC;

-- Lowers the same letters as Taskbell's programs do, whatever the database's locale is.
CREATE FUNCTION taskbell_lower(text) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
  IF octet_length($1) = length($1) THEN RETURN lower($1 COLLATE "C"); END IF;
  IF $1 COLLATE "C" !~ '[{capitals}]' THEN RETURN lower($1 COLLATE "C"); END IF;
  RETURN lower(translate($1, '{capitals}', '{small_letters}') COLLATE "C");
END $$;

CREATE FUNCTION taskbell_json_text(source text, key text, if_invalid text)
RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  -- The operator fails on the escape for NUL, wherever it is.
  RETURN replace(source, E'\\u0000', E'\\ufffd')::json ->> key;
EXCEPTION WHEN data_exception OR statement_too_complex THEN
  RETURN if_invalid;
END $$;

CREATE FUNCTION taskbell_schedule_key(cron text, zone text, options text, first_time timestamptz, seen text)
RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN CASE WHEN cron <> '' OR first_time IS NOT NULL OR seen IS NOT NULL OR strpos(options, '"after"') > 0
    THEN left(encode(sha256(convert_to(concat(length(cron), '-', length(zone), '-', length(options), '-',
      cron, zone, options, (extract(epoch FROM first_time) * 1000)::bigint), 'UTF8')), 'hex'), 32) END;
END $$;

-- A lane above `max_lane` is returned as NULL. A `!` in `seen` marks a schedule that cannot run.
-- `key` is NULL for a task that never had a cron.
CREATE FUNCTION taskbell_lane(open_round text, status integer, priority integer, next_time timestamptz,
  plan text, seen text, key text, max_lane integer)
RETURNS smallint LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  lane integer := CASE
    WHEN open_round IS NOT NULL THEN 20
    WHEN status NOT BETWEEN 0 AND 5 THEN 30
    WHEN status >= 2 AND COALESCE(replace(seen, '!', ''), '') <> key THEN 15
    WHEN status = 3 THEN NULL
    WHEN status >= 2 THEN 40 + status
    ELSE LEAST(GREATEST(priority, 0), 4) + CASE
      WHEN next_time IS NULL OR COALESCE(seen, '') <> key THEN 10
      WHEN strpos(plan, 'calendar') > 0 THEN 5
      ELSE 0 END
  END;
BEGIN
  RETURN CASE WHEN lane <= max_lane THEN lane END::smallint;
END $$;

CREATE FUNCTION taskbell_finish_key(options text, status integer, cron text, next_time timestamptz)
RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN CASE WHEN options IS NULL OR strpos(options, 'finish_by') = 0 OR status = 3 THEN NULL
    WHEN cron IS NOT NULL OR next_time IS NULL OR next_time >= '9999-01-01 00:00:00+00' THEN '-infinity'
    ELSE next_time END;
END $$;

-- Draws from a sequence, after raising it to `at_least`. Without the lock, `setval` could move the
-- sequence back past another session's draw. The exception releases the lock at once.
CREATE FUNCTION taskbell_draw(counter regclass, at_least bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  drawn bigint;
BEGIN
  IF at_least = 0 THEN
    PERFORM pg_advisory_xact_lock_shared({lock_class}, counter::oid::integer);
  ELSE
    PERFORM pg_advisory_xact_lock({lock_class}, counter::oid::integer);
  END IF;
  drawn := nextval(counter);
  IF drawn < at_least THEN drawn := setval(counter, at_least); END IF;
  RAISE SQLSTATE 'TB001';
EXCEPTION WHEN SQLSTATE 'TB001' THEN
  RETURN drawn;
END $$;

-- PostgreSQL keeps no time of a table's creation, but restoring a dump refreshes this.
CREATE MATERIALIZED VIEW TaskCreated AS SELECT clock_timestamp() AS at;
GRANT SELECT ON TaskCreated TO PUBLIC;

-- A dump of the schema alone leaves the view without a row.
CREATE FUNCTION taskbell_created() RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT at FROM TaskCreated);
EXCEPTION WHEN object_not_in_prerequisite_state THEN
  RETURN NULL;
END $$;
