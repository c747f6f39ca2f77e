SELECT
    count(*) FILTER (WHERE kind = 'shipped'),
    count(*) FILTER (WHERE kind = 'declined'),
    coalesce(sum(cents) FILTER (WHERE kind = 'charged'), 0)
FROM events;
