description = "Bring three files in three styles to one format, join them and export the result."

REPORT = """
    SELECT login, Team, Created, paid, spent, last_expense
    FROM users
    LEFT JOIN (SELECT login, sum(Payment) AS paid FROM payments GROUP BY login) USING (login)
    LEFT JOIN (SELECT login, sum(Amount) AS spent, max("Date") AS last_expense FROM expenses GROUP BY login)
        USING (login)
    ORDER BY login
"""


def main(urd):
    def preformat(filename, **options):
        return urd.build("normalize", source=urd.build("csvimport", filename=filename), **options)

    users = preformat("users.csv", types={"Created": "datetime:MM/dd/yyyy hh:mm:ss aa"})
    payments = preformat("payments.csv", types={"Paid": "date", "Payment": "decimal(12,2):###,###.##"})
    # No types are given here: the columns themselves show day-first dates and decimal commas.
    expenses = preformat("expenses.csv", rename={"First Name": "first", "Last Name": "last"})
    expenses = urd.build("map", source=expenses, columns={"login": """lower("first") || '.' || lower("last")"""})

    report = urd.build("sql", query=REPORT, inputs={"users": users, "payments": payments, "expenses": expenses})
    formats = {"Created": "yyyy-MM-dd HH:mm:ss", "last_expense": "yyyy-MM-dd", "paid": "#.##", "spent": "#.##"}
    export = urd.build("csvexport", source=report, filename="report.csv", formats=formats)
    export.link_result("report.csv")
