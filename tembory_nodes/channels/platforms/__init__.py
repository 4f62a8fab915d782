"""One reader per platform. A reader gives no messages for a payload that is not its platform's.

A reader calls something a receipt or a notice only if the payload is certainly its platform's, since that
stops an agent. Where an ordinary item could look the same, it is an event, which a chosen id lets through.
"""

from tembory_nodes.channels.platforms import desks, messengers, telegram, whatsapp, workplaces

READERS = (
    whatsapp.cloud_api,
    whatsapp.evolution,
    whatsapp.waha,
    whatsapp.web_bridge,
    whatsapp.z_api,
    telegram.updates,
    desks.chatwoot,
    workplaces.slack,
    messengers.twilio,
    messengers.messenger,
    workplaces.discord,
    workplaces.bot_framework,
    workplaces.google_chat,
    messengers.line,
    desks.intercom,
    desks.gmail,
    desks.outlook,
)
