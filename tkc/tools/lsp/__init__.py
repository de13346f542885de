"""The language server.

The process that talks to the editor never runs the compiler. It has the first four rows, and its
workers have the rest:

    server                the protocol
    session, workers      which work each edit starts and stops, and the processes that do it
    cursor, answers       what is at a position, and what to say of it
    facts                 what the workers send back
    jobs                  what the workers run
    sources, changes      unsaved text; what an edit leaves as it was
    outline               the names that a file defines
    values, findings      the front end's types, and `explain`'s report, by place
    reference             the builtins, with their text from `docs/builtins.md`
"""
