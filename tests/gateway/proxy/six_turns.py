"""A conversation in which the model asks for one booking twice: each message, and the model's steps for it."""

from tembory_nodes.testing import Call

BOOKING = Call("Book_Appointment", {"customer": "Noor Example", "date": "2027-05-12", "time": "14:00"})
SIX_TURNS = {
    "Hi, I am Noor Example. My phone is 555-0101.": ["Hello Noor!"],
    "I need a tune-up on 2027-05-12. What is free?": [
        Call("Check_Slots", {"date": "2027-05-12"}),
        "09:30, 14:00 and 16:15 are free.",
    ],
    "Book 14:00 please, and tell me the price.": [
        BOOKING,
        Call("Get_Price", {"service": "tune-up"}),
        "You are booked for 14:00. It costs 45 EUR.",
    ],
    "Correction: my phone is 555-0199.": ["Noted."],
    "So is my appointment confirmed?": [BOOKING, "Yes, 12 May at 14:00 is confirmed."],
    "Thanks! Which phone number do you have for me?": ["I have 555-0199."],
}
SIX_TURNS_SCRIPT = [step for steps in SIX_TURNS.values() for step in steps]
