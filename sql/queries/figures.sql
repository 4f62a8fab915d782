-- figures --
SELECT tembory.figures(
    %(project)s, %(since)s::timestamptz, %(until)s::timestamptz, %(conversation)s, %(user)s, %(starts)s::timestamptz[]);
